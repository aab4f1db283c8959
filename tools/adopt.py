import sys

from vdfd_seg.commands import main

if __name__ == "__main__":
    sys.exit(main(["adopt", *sys.argv[1:]]))
