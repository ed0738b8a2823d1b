"""Runs a command, and leaves its peak resident bytes in a new file in a directory.

usage: peak_memory.py DIRECTORY COMMAND...
"""

import os
import sys


def main() -> int:
    directory, *command = sys.argv[1:]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    with open(os.path.join(directory, str(os.getpid())), "w") as file:
        file.write(str(usage.ru_maxrss * 1024))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())
