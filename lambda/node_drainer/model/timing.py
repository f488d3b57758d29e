"""The times that depend on each other, in seconds."""

# A sweep comes each minute, and takes a moment to start an invocation.
SWEEP = 75
# With a sweep each minute, work resumes within 90 s of a kill. That leaves room for a sweep that is late.
LEASE = 30
# With no lease in the table, each sweep starts an invocation. Each stays just under a minute, so none pile up.
UNLEASED = 55
# Two renewals in a row may fail before the lease is lost.
RENEW = 10
# Changes are saved sooner than that, so that people can follow them.
SAVE = 2
# The hook allows over five minutes. This is how soon we notice that someone else has ended the action.
HEARTBEAT = 30
# Two sweeps. An instance cannot leave and come back in this time, so a record this fresh is of its present action.
RECENT = 2 * SWEEP
# After this long with no pod moving, paying for a process that waits is waste. Each sweep then makes one pass.
STALL = 300
# Left over for one slow pass and for saving the record, before Lambda would kill the invocation.
RESERVE = 60
# Between our clock and Auto Scaling's.
SKEW = 5
# Auto Scaling holds an instance for this long at most. We let it go a little sooner, so that no timer does.
HOLD = 48 * 3600
LONGEST = HOLD - 300
# The default of max_hold.
KEPT = HOLD - 3600
# A node in line is looked at this often, for its hook's heartbeat and in case it has emptied or died.
REST = 300
# Terraform waits ten minutes for a group to empty. This leaves time for grace periods and volumes, and for an
# autoscaler to bring a node after all.
TEARDOWN = 240
# From a Spot notice to the end of the instance.
SPOT = 120
# An instance that is still in service this long after its Spot notice has not been taken.
SPOT_REPRIEVE = 600
