"""The machinery with which operators write C. It knows no operator."""
