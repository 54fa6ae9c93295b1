"""A script that gives its process id to the guard and then becomes the command, so that the command never runs
unguarded. Its input is the guard's pipe, and its arguments are the prompt's file and the command.

A shell could not do this job, since it drops the environment variables whose names it could not use itself.
"""

import os
import signal
import sys

if __name__ == "__main__":
    _, prompt, *command = sys.argv
    os.write(0, b"%d\n" % os.getpid())
    os.dup2(os.open(prompt, os.O_RDONLY), 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]} could not be started: {error.strerror}")
