import sys

from vdfd_seg.commands import main

if __name__ == "__main__":
    sys.exit(main(["extend", *sys.argv[1:]]))
