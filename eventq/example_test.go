package eventq_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goverbs/goverbs/eventq"
)

func Example() {
	q, err := eventq.New[string](2)
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()
	src, err := q.Bind("monitor")
	if err != nil {
		log.Panic(err)
	}
	defer src.Close()

	_ = src.Write("port up")
	_ = src.WriteError("probe", errors.New("no answer"))
	_ = src.Write("one too many")

	for range 3 {
		event, err := q.Wait(context.Background())
		switch {
		case errors.Is(err, eventq.ErrErrorPending):
			e, _ := q.ReadError()
			fmt.Println(e.Event, "failed:", e.Err)
		case errors.Is(err, eventq.ErrOverflow):
			fmt.Println("events were lost")
		case err == nil:
			fmt.Println(event)
		}
	}
	// Output:
	// port up
	// probe failed: no answer
	// events were lost
}

func ExampleQueue_Ready() {
	names, _ := eventq.New[string](8)
	numbers, _ := eventq.New[int](8)
	go func() { _ = numbers.Write(42) }()

	select {
	case <-names.Ready():
		fmt.Println(names.Read())
	case <-numbers.Ready():
		fmt.Println(numbers.Read())
	}
	// Output: 42 <nil>
}
