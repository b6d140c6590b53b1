import sys

from pool import Pool
from settings import load_settings


def main(path):
    # A bad file should fail to load before any worker starts.
    print("workers:", load_settings(path)["workers"])
    print("load:", Pool(path).load())


if __name__ == "__main__":
    main(sys.argv[1])
