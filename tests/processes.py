"""Running part of a test in a forked child, perhaps as another user."""

import os
import pickle
import traceback


def in_a_child(work, user=None, groups=()):
    """What `work()` returns. As another user it cannot import, so warm it up first."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        with open(reading, "rb") as pipe:
            failure, result = pickle.load(pipe)
        os.waitpid(child, 0)
        assert not failure, failure
        return result
    try:
        if user is not None:
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
        outcome = None, work()
    except BaseException:
        outcome = traceback.format_exc(), None
    try:
        with open(writing, "wb") as pipe:
            pickle.dump(outcome, pipe)
    finally:
        os._exit(0)
