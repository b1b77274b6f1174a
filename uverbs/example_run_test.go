//go:build integration

package uverbs_test

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The examples need a device, so they have no Output comment, which would run
// them everywhere.
func TestExamples(t *testing.T) {
	for _, example := range []struct {
		run  func()
		want string
	}{
		{Example, "^hello\n$"},
		{ExampleQP_Begin, "^40 42\n$"},
		{ExampleBatch_To, "^ping\n$"},
		{ExamplePool, "^pooled\n$"},
		{ExampleQP_Drain, "^Recv 7 flushed\n$"},
		{ExampleRouteTo, "^v1,type=RC,gid=192.0.2.1,"},
	} {
		require.Regexp(t, example.want, printedBy(t, example.run))
	}
}

func printedBy(t *testing.T, f func()) string {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	stdout := os.Stdout
	os.Stdout = w
	defer func() { os.Stdout = stdout }()
	f()
	require.NoError(t, w.Close())
	text, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(text)
}
