"""`python -m onnxsmith`."""

from onnxsmith.cli import main

raise SystemExit(main())
