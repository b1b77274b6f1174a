package sample

import "testing"

func FuzzDevices(f *testing.F) {
	f.Add("rxe0")
	f.Fuzz(func(t *testing.T, device string) {
		if !Exists(device) {
			t.Errorf("there is no %s", device)
		}
	})
}
