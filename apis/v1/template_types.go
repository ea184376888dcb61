package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// BuiltinNamespace holds the built-in templates, which every namespace may use.
const BuiltinNamespace = "default"

// Isolation is the kind of boundary around a sandbox.
// +kubebuilder:validation:Enum=Container;VM
type Isolation string

const (
	// IsolationContainer shares the host's kernel.
	IsolationContainer Isolation = "Container"
	// IsolationVM gives the sandbox a kernel of its own.
	IsolationVM Isolation = "VM"
)

// TemplateSource says where a template's files come from.
// +kubebuilder:validation:ExactlyOneOf=template;builtin
type TemplateSource struct {
	// Template names another Template: one in this namespace, or a built-in.
	// Its files are used, and its isolation and resources unless set here.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Template string `json:"template,omitempty"`

	// Builtin names a recipe that ships with Coppice, such as base.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Builtin string `json:"builtin,omitempty"`
}

// TemplateSpec is what a Template should be.
type TemplateSpec struct {
	// Isolation is Container (the default) or VM. A host that cannot give it refuses the template.
	// +optional
	Isolation Isolation `json:"isolation,omitempty"`

	// Source says where the files come from.
	Source TemplateSource `json:"source"`

	// Resources are the limits of each sandbox, unless it sets its own.
	// +optional
	Resources Resources `json:"resources,omitzero"`

	// ReadinessProbe must pass before a sandbox is Ready, unless the sandbox has its own.
	// +optional
	ReadinessProbe *Probe `json:"readinessProbe,omitempty"`

	// Warm is how many instances the host keeps running, ready to hand out. The default is 0.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Warm int32 `json:"warm,omitempty"`
}

// TemplateStatus is what the host last reported.
type TemplateStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Revision is the digest of the files, isolation and resources that new sandboxes get.
	// +optional
	Revision string `json:"revision,omitempty"`

	// Resources are the limits of this revision, with inherited ones filled in.
	// +optional
	Resources Resources `json:"resources,omitzero"`

	// Warm is how many instances are ready. It may trail the pool by a second.
	// +optional
	Warm int32 `json:"warm"`

	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Template is the files and limits that sandboxes start from, and a pool of warm instances.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=tpl,categories=coppice
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Warm",type=integer,JSONPath=`.status.warm`
// +kubebuilder:printcolumn:name="Wanted",type=integer,JSONPath=`.spec.warm`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Revision",type=string,JSONPath=`.status.revision`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type Template struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the template should be.
	Spec TemplateSpec `json:"spec"`

	// Status is what the host last reported.
	// +optional
	Status TemplateStatus `json:"status,omitzero"`
}

// IsBuiltin reports whether every namespace may use this template.
func (t *Template) IsBuiltin() bool {
	return t.Namespace == BuiltinNamespace && t.Spec.Source.Builtin == t.Name
}

// TemplateList is a list of Templates.
//
// +kubebuilder:object:root=true
type TemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Template `json:"items"`
}
