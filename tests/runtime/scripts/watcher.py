"""`rankwise`, for a node of a `Cluster`, where no peer is to be taken for dead just because the machine is busy.

Once there is a file `alone` in its folder, it has no living peer, and gives up on them at once.
"""

import os
import sys

from rankwise.cli.main import main
from rankwise.runtime import watch as any_watch
from rankwise.runtime.sharing import attempt, calls, member, roll, watch

roll.SILENT_AFTER = roll._TAKEN_WITHIN = calls.LEASE = member._HUNG_AFTER = watch._LEAVE_WITHIN = 100.0
attempt._RULING_WITHIN = attempt._LAST_WORD_WITHIN = any_watch._FINDINGS_WITHIN = 200.0
see = calls.Bench.see


def see_whether_alone(bench, *listing):
    if os.path.exists("alone"):
        roll.SILENT_AFTER, roll._CLOSE_LOOK_TAKES, calls.LEASE = 0.5, 0.0, 1.5 * calls.BEAT
    see(bench, *listing)


calls.Bench.see = see_whether_alone

if __name__ == "__main__":
    sys.exit(main())
