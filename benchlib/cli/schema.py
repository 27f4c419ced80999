"""benchlib schema"""

import json
from argparse import Namespace

from benchlib.spec.schema import spec_schema


def main(arguments: Namespace) -> int:
    print(json.dumps(spec_schema(), indent=2))
    return 0
