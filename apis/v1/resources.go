package v1

import "k8s.io/apimachinery/pkg/api/resource"

// Resources are the limits of one sandbox. A field that is left out is
// inherited from the template, and in the end from the defaults given here.
type Resources struct {
	// CPU is the most processor time it may use, in cores, such as 2, 0.5 or 500m:
	// from 10m to 1024. The default is 2.
	// +optional
	CPU *resource.Quantity `json:"cpu,omitempty"`

	// Memory is the most memory it may use, such as 1Gi: from 32Mi to 16Ti. The default is 512Mi.
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`

	// Disk is how much it may write on top of its template, such as 10Gi: from
	// 16Mi to 64Ti. The default is 4Gi.
	// +optional
	Disk *resource.Quantity `json:"disk,omitempty"`

	// Processes is how many processes and threads its commands may have at once. The default is 1024.
	// +kubebuilder:validation:Minimum=16
	// +kubebuilder:validation:Maximum=32768
	// +optional
	Processes *int32 `json:"processes,omitempty"`
}
