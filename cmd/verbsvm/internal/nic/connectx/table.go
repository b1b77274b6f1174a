package connectx

// A table numbers the objects of one kind. It reuses a number as late as it
// can, so that a late doorbell does not strike a newer object.
type table[T any] struct {
	live         map[uint32]T
	first, count uint32
	issued       uint64
}

func newTable[T any](first, count uint32) table[T] {
	return table[T]{live: map[uint32]T{}, first: first, count: count}
}

// create stores an object and puts its number in a command's output.
func (t *table[T]) create(object T, out record) status {
	if len(t.live) == int(t.count) {
		return statusExhausted
	}
	for {
		n := t.first + uint32(t.issued%uint64(t.count))
		t.issued++
		if _, taken := t.live[n]; !taken {
			t.live[n] = object
			out.put(cmdNumber, n)
			return statusOK
		}
	}
}

// allocate is the command that creates an object with no state.
func (t *table[T]) allocate(_, out record) status {
	var empty T
	return t.create(empty, out)
}

// release is the command that destroys the object its input names.
func (t *table[T]) release(in, _ record) status { return t.remove(in.get(cmdNumber)) }

func (t *table[T]) remove(n uint32) status {
	if _, ok := t.live[n]; !ok {
		return statusBadResource
	}
	delete(t.live, n)
	return statusOK
}

// with makes a command of a function on the object that the input names.
func (t *table[T]) with(f func(object T, in, out record) status) handler {
	return func(in, out record) status {
		object, ok := t.live[in.get(cmdNumber)]
		if !ok {
			return statusBadResource
		}
		return f(object, in, out)
	}
}

// existed reports whether a number has ever been given out.
func (t *table[T]) existed(n uint32) bool {
	return n-t.first < t.count && uint64(n-t.first) < t.issued
}
