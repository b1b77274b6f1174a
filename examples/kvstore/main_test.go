package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbstest"
)

func TestClientsShareTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const address, clients = "192.0.2.1:7471", 4
		fabric := uverbstest.New(t, uverbstest.Config{})
		server, client := fabric.Host("192.0.2.1"), fabric.Host("192.0.2.2")
		go func() { assert.ErrorIs(t, serve(t.Context(), server, address), context.Canceled) }()
		synctest.Wait()
		command := func(name string, args ...string) (string, error) {
			var out strings.Builder
			err := run(t.Context(), client, append([]string{name, address}, args...), &out)
			return out.String(), err
		}

		_, err := command("get", "n")
		require.ErrorContains(t, err, "not found")
		fabric.Inject(uverbstest.Fault{DropAcks: true, Attempts: 1, Chance: 0.1})
		var wg sync.WaitGroup
		for range clients {
			wg.Go(func() {
				_, err := command("count", "n", "25")
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		got, err := command("get", "n")
		require.NoError(t, err)
		assert.Equal(t, "100\n", got)
	})
}
