package store

import (
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func events(ttl time.Duration) *stock[*corev1.Event] {
	return &stock[*corev1.Event]{
		kind:       eventKind,
		shortNames: []string{"ev"},
		// Recorders add a suffix to the object's name, which may already be as long as a name can be.
		validName: func(name string, _ bool) []string { return content.IsPathSegmentName(name) },
		ttl:       ttl,
		attributes: func(object runtime.Object) (labels.Set, fields.Set, error) {
			event := object.(*corev1.Event)
			return event.Labels, eventFields(event), nil
		},
		columns: []string{"Last Seen", "Type", "Reason", "Object", "Message"},
		cells: func(event *corev1.Event) []any {
			object := strings.ToLower(event.InvolvedObject.Kind) + "/" + event.InvolvedObject.Name
			return []any{age(lastSeen(event)), event.Type, event.Reason, object, strings.TrimSpace(event.Message)}
		},
	}
}

func lastSeen(event *corev1.Event) metav1.Time {
	switch {
	case event.Series != nil:
		return metav1.Time(event.Series.LastObservedTime)
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp
	}
	return event.CreationTimestamp
}

func eventFields(event *corev1.Event) fields.Set {
	about := event.InvolvedObject
	return fields.Set{
		"metadata.name": event.Name, "metadata.namespace": event.Namespace,
		"involvedObject.apiVersion": about.APIVersion, "involvedObject.kind": about.Kind,
		"involvedObject.namespace": about.Namespace, "involvedObject.name": about.Name, "involvedObject.uid": string(about.UID),
		"involvedObject.resourceVersion": about.ResourceVersion, "involvedObject.fieldPath": about.FieldPath,
		"reason": event.Reason, "type": event.Type, "source": event.Source.Component, "reportingComponent": event.ReportingController,
	}
}

func eventFieldLabel(label, value string) (string, string, error) {
	stored := strings.NewReplacer("regarding.", "involvedObject.", "reportingController", "reportingComponent").Replace(label)
	if !eventFields(&corev1.Event{}).Has(stored) {
		return "", "", fmt.Errorf("events cannot be selected by %q", label)
	}
	return stored, value, nil
}

// registerEvents serves events.k8s.io, which newer recorders write to, as a second view of core Events.
func registerEvents(scheme *runtime.Scheme) error {
	version := eventsv1.SchemeGroupVersion
	scheme.AddKnownTypes(version, &eventsv1.Event{}, &eventsv1.EventList{})
	scheme.AddKnownTypes(schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}, &corev1.Event{}, &corev1.EventList{})
	metav1.AddToGroupVersion(scheme, version)
	return errors.Join(
		scheme.SetVersionPriority(version),
		scheme.AddFieldLabelConversionFunc(corev1.SchemeGroupVersion.WithKind("Event"), eventFieldLabel),
		scheme.AddFieldLabelConversionFunc(version.WithKind("Event"), eventFieldLabel),
		addConversion(scheme, toCoreEvent),
		addConversion(scheme, fromCoreEvent),
		addConversion(scheme, func(in *corev1.EventList) eventsv1.EventList {
			out := eventsv1.EventList{ListMeta: in.ListMeta, Items: make([]eventsv1.Event, len(in.Items))}
			for i := range in.Items {
				out.Items[i] = fromCoreEvent(&in.Items[i])
			}
			return out
		}),
	)
}

func addConversion[From, To any](scheme *runtime.Scheme, convert func(*From) To) error {
	return scheme.AddConversionFunc((*From)(nil), (*To)(nil), func(from, to any, _ conversion.Scope) error {
		*to.(*To) = convert(from.(*From))
		return nil
	})
}

func toCoreEvent(in *eventsv1.Event) corev1.Event {
	return corev1.Event{
		ObjectMeta: in.ObjectMeta, InvolvedObject: in.Regarding, Related: in.Related,
		Type: in.Type, Reason: in.Reason, Action: in.Action, Message: in.Note,
		EventTime: in.EventTime, Series: (*corev1.EventSeries)(in.Series),
		ReportingController: in.ReportingController, ReportingInstance: in.ReportingInstance,
		Source: in.DeprecatedSource, Count: in.DeprecatedCount,
		FirstTimestamp: in.DeprecatedFirstTimestamp, LastTimestamp: in.DeprecatedLastTimestamp,
	}
}

func fromCoreEvent(in *corev1.Event) eventsv1.Event {
	return eventsv1.Event{
		ObjectMeta: in.ObjectMeta, Regarding: in.InvolvedObject, Related: in.Related,
		Type: in.Type, Reason: in.Reason, Action: in.Action, Note: in.Message,
		EventTime: in.EventTime, Series: (*eventsv1.EventSeries)(in.Series),
		ReportingController: in.ReportingController, ReportingInstance: in.ReportingInstance,
		DeprecatedSource: in.Source, DeprecatedCount: in.Count,
		DeprecatedFirstTimestamp: in.FirstTimestamp, DeprecatedLastTimestamp: in.LastTimestamp,
	}
}
