import sys

from fastgd.cli.main import main

sys.exit(main())
