"""Under libfaketime 0.9.10, `time.sleep` of Python 3.11 fails with EINVAL. Waiting on an event works."""

import threading
import time

time.sleep = lambda seconds: threading.Event().wait(seconds)
