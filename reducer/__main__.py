import sys

from reducer.cli.main import main

sys.exit(main())
