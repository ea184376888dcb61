package store

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func leases() *stock[*coordinationv1.Lease] {
	return &stock[*coordinationv1.Lease]{
		kind:      leaseKind,
		validName: validation.NameIsDNSSubdomain,
		validate: func(lease, _ *coordinationv1.Lease) field.ErrorList {
			if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil && *seconds <= 0 {
				return field.ErrorList{field.Invalid(field.NewPath("spec", "leaseDurationSeconds"), *seconds, "must be greater than 0")}
			}
			return nil
		},
		columns: []string{"Name", "Holder", "Age"},
		cells: func(lease *coordinationv1.Lease) []any {
			return []any{lease.Name, ptr.Deref(lease.Spec.HolderIdentity, ""), age(lease.CreationTimestamp)}
		},
	}
}
