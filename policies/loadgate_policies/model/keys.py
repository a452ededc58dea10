"""The names under which loadgate appears in a cluster."""

PREFIX = "loadgate.io/"
IGNORE_ANNOTATION = PREFIX + "ignore"
EXPECTED_ANNOTATIONS = {"cpu": PREFIX + "expected-cpu", "memory": PREFIX + "expected-memory"}
# Under the prefix, but not a metric: the annotator rewrites it so that the scheduler retries waiting pods.
WAITING_PODS = "waiting-pods"
# Starts every reason that we give the scheduler, which repeats it in the pod's status.
REASON_PREFIX = "loadgate:"

# cluster-autoscaler leaves taints under this prefix off its template for a new node. Any other taint
# would be copied there, and a new node would look as useless as the hot ones.
TAINT_KEY = "status-taint.cluster-autoscaler.kubernetes.io/loadgate"
TAINT = {"key": TAINT_KEY, "effect": "NoSchedule"}
