"""Print the digests of the code that the fast paths rely on, or add them to the verified ones.

CONTRIBUTING.md says when that may be done.
"""

import argparse
import importlib
import json
from pathlib import Path

from supersuit_next._fast.direct.route import VERIFIED_BOARDS, VERIFIED_CLASSES
from supersuit_next._fast.families import FAMILIES
from supersuit_next._fast.verify import audit as provenance

TABLE = Path(provenance.__file__).with_name("verified.json")


def installed_digests(prefixes=("",)):
    """Return a digest by release for all that the fast paths rely on, under these `prefixes`."""
    envs = VERIFIED_CLASSES | VERIFIED_BOARDS
    entries = {entry for verified in envs.values() for entry in verified.modules}
    for family in FAMILIES:
        entries.update(*family.classes.values())
    releases = {}
    for entry in sorted(entry for entry in entries if entry.startswith(tuple(prefixes))):
        importlib.import_module(entry.partition(":")[0])
        package = importlib.import_module(entry.partition(".")[0])
        _, source = provenance.locate(entry)
        release = f"{package.__name__} {getattr(package, '__version__', 'unversioned')}"
        releases.setdefault(release, {})[entry] = source.digest
    return releases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help=f"rewrite them in {TABLE.name}")
    parser.add_argument("prefixes", nargs="*", default=[""], help="only the modules named so")
    arguments = parser.parse_args()

    table, installed = json.loads(TABLE.read_text()), installed_digests(arguments.prefixes)
    if not installed:
        parser.error("The fast paths rely on no module whose name starts with these prefixes.")
    for release, digests in installed.items():
        print(release)
        for entry, digest in digests.items():
            known = any(each.get(entry) == digest for each in table.values())
            print(f"  {digest}  {'verified' if known else 'NEW':8}  {entry}")
    if arguments.write:
        table |= {release: table.get(release, {}) | own for release, own in installed.items()}
        TABLE.write_text(json.dumps(table, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
