package v1

// Condition types. They follow kstatus: Reconciling and Stalled are present only while true.
const (
	// ConditionReady is true when a command would run in a Sandbox, or a Template can start one.
	ConditionReady = "Ready"
	// ConditionReconciling means that the object will move on by itself.
	ConditionReconciling = "Reconciling"
	// ConditionStalled means that somebody has to act; the message says how.
	ConditionStalled = "Stalled"
)

// Condition reasons.
const (
	// ReasonRunning marks a Sandbox that takes commands.
	ReasonRunning = "Running"
	// ReasonBuilt marks a Template whose revision is on the host.
	ReasonBuilt = "Built"
	// ReasonBuilding means that the template's image is being built.
	ReasonBuilding = "Building"
	// ReasonBuildFailed means that the template's image could not be built.
	ReasonBuildFailed = "BuildFailed"
	// ReasonTemplateNotFound means that the named template is missing or being deleted.
	ReasonTemplateNotFound = "TemplateNotFound"
	// ReasonInvalidSource means that a chain of source templates loops or is too long.
	ReasonInvalidSource = "InvalidSource"
	// ReasonUnsupported means that this host cannot honour a setting.
	ReasonUnsupported = "Unsupported"
	// ReasonHostFull means that the host lacks the memory, disk or addresses.
	ReasonHostFull = "HostFull"
	// ReasonHostError means that a host operation failed and is being retried.
	ReasonHostError = "HostError"
	// ReasonDiskLost means that a Sandbox's disk is gone. It is never recreated.
	ReasonDiskLost = "DiskLost"
	// ReasonExpired marks a Sandbox that its timeout stopped.
	ReasonExpired = "Expired"
	// ReasonInUse marks a deleted object that waits for its users.
	ReasonInUse = "InUse"
	// ReasonDeleting marks a deleted Sandbox whose teardown is held up.
	ReasonDeleting = "Deleting"
)
