//go:build linux

package freebsd

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "coppice.dev/coppice/apis/v1"
	"coppice.dev/coppice/test/harness"
)

func TestATemplatesStepsRunInJailsAndBecomeAnImage(t *testing.T) {
	m := newMachine(t)
	d := m.serve(m.Host, nil)
	template := &v1.Template{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "stepped", UID: "stepped", Generation: 1}, Spec: v1.TemplateSpec{
		Source: v1.TemplateSource{Template: "base"},
		Steps:  []v1.TemplateStep{{Run: "echo one >~/note"}, {Env: map[string]string{"WORD": "two"}}, {Run: "echo $WORD >>~/note && sudo rm /etc/shells"}},
	}}
	lookup := func(_, name string) (*v1.Template, error) {
		return map[string]*v1.Template{base.Name: base, template.Name: template}[name], nil
	}
	harness.Eventually(t, func() error {
		state, err := d.ReconcileTemplate(template, lookup)
		if state.Revision == nil {
			return errors.Join(errors.New("it has no revision"), err)
		}
		return err
	})
	object := newObject()
	object.Spec.Template = template.Name
	harness.Eventually(t, func() error { _, err := d.ReconcileSandbox(t.Context(), object, lookup); return err })
	d.prints(t, object, "test ! -e /etc/shells && echo $WORD $(cat ~/note)", "two one two")

	d.stop()
	m.purge()
	// Every test here shares the folder of images.
	driver, err := openDriver(m.config, m.Host)
	must(t, err)
	images, err := driver.Images().List(t.Context())
	if err != nil || len(images) != 2 {
		t.Fatalf("the images are %v, %v", images, err)
	}
	must(t, errors.Join(driver.Images().Remove(t.Context(), images[0].Digest), driver.Close()))
}
