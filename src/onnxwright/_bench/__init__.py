"""Time models side by side, each in a process of its own, and profile them."""
