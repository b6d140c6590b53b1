import sys

from pool import Pool
from settings import load


def main(path):
    # A bad file should fail to load before any worker starts.
    print("workers:", load(path)["workers"])
    print("load:", Pool(path).load())


if __name__ == "__main__":
    main(sys.argv[1])
