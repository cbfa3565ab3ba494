import sys

from onnxwright._cli import main

sys.exit(main())
