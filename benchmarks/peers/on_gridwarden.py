"""The `gridwarden worker` command, which here takes no more snapshots after SIGUSR1."""

import signal
import sys

from gridwarden.agents.live.saving import Unsaved
from gridwarden.cli.app import main

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: setattr(Unsaved, "is_due", lambda *_: False))
    sys.argv[1:] = ["worker"]
    main()
