package fabric

// A fifo is a queue that grows as needed. The zero value is empty.
type fifo[T any] struct {
	slots     []T // a power of two
	head, len int
}

func (q *fifo[T]) at(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

func (q *fifo[T]) push(v T) {
	const least = 8
	if q.len == len(q.slots) {
		grown := make([]T, max(2*q.len, least))
		for i := range q.len {
			grown[i] = *q.at(i)
		}
		q.slots, q.head = grown, 0
	}
	*q.at(q.len) = v
	q.len++
}

func (q *fifo[T]) pop() (v T) {
	first := q.at(0)
	v, *first = *first, v
	q.head = (q.head + 1) & (len(q.slots) - 1)
	q.len--
	return v
}
