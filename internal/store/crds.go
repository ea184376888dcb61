package store

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/config"
)

func embeddedCRDs() ([]*apiextensionsv1.CustomResourceDefinition, error) {
	names, err := fs.Glob(config.CRDs, "crd/*.yaml")
	if err != nil {
		return nil, err
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, name := range names {
		text, err := config.CRDs.ReadFile(name)
		if err != nil {
			return nil, err
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.UnmarshalStrict(text, crd); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		crds = append(crds, crd)
	}
	return crds, nil
}

// installCRDs brings the stored CRDs up to date, and writes nothing if they are.
// It runs before the API server's controllers, so nothing races with it.
func installCRDs(ctx context.Context, self *rest.Config, crds []*apiextensionsv1.CustomResourceDefinition) error {
	client, err := extensionsclient.NewForConfig(self)
	if err != nil {
		return err
	}
	for _, crd := range crds {
		if err := installCRD(ctx, client.CustomResourceDefinitions(), crd); err != nil {
			return fmt.Errorf("install %s: %w", crd.Name, err)
		}
	}
	return nil
}

func installCRD(ctx context.Context, client extensionsclient.CustomResourceDefinitionInterface, crd *apiextensionsv1.CustomResourceDefinition) error {
	stored, err := client.Get(ctx, crd.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = client.Create(ctx, crd, metav1.CreateOptions{})
	} else if err == nil {
		stored.Annotations, stored.Spec = crd.Annotations, crd.Spec
		stored, err = client.Update(ctx, stored, metav1.UpdateOptions{})
	}
	if err != nil || apihelpers.IsCRDConditionTrue(stored, apiextensionsv1.Established) {
		return err
	}
	// Creates are held for 2 s after a CRD is established, for the sake of peers that this server lacks.
	longAgo := metav1.NewTime(time.Unix(1, 0))
	stored.Status.AcceptedNames = stored.Spec.Names
	stored.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{
		{Type: apiextensionsv1.NamesAccepted, Status: apiextensionsv1.ConditionTrue, Reason: "NoConflicts", LastTransitionTime: longAgo},
		{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue, Reason: "InitialNamesAccepted", LastTransitionTime: longAgo},
	}
	_, err = client.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
	return err
}

// awaitKinds waits until discovery and OpenAPI, which kubectl reads before it writes, list every kind.
func awaitKinds(ctx context.Context, self *rest.Config, crds []*apiextensionsv1.CustomResourceDefinition) error {
	client, err := extensionsclient.NewForConfig(self)
	if err != nil {
		return err
	}
	group := "/apis/" + v1.GroupVersion.String()
	for _, path := range []string{group, "/openapi/v3" + group} {
		err := wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			listing, err := client.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
			for _, crd := range crds {
				if err != nil || !bytes.Contains(listing, fmt.Appendf(nil, `"kind":%q`, crd.Spec.Names.Kind)) {
					return false, nil
				}
			}
			return true, nil
		})
		if err != nil {
			return fmt.Errorf("wait for %s: %w", path, err)
		}
	}
	return nil
}
