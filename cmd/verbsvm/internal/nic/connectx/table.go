package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

// A table holds the objects of one kind, and makes the commands that create, change and destroy them.
type table[T any] struct{ *kit.Table[T] }

func newTable[T any](first, count uint32) table[T] {
	return table[T]{kit.NewTable[T](first, count, kit.ReuseLate)}
}

// create stores an object and puts its number in a command's output.
func (t table[T]) create(object T, out record) status {
	number, ok := t.Add(object)
	if !ok {
		return statusExhausted
	}
	out.put(cmdNumber, number)
	return statusOK
}

// allocate is the command that creates an object with no state.
func (t table[T]) allocate(_, out record) status {
	var empty T
	return t.create(empty, out)
}

// release is the command that destroys the object its input names.
func (t table[T]) release(in, _ record) status { return t.remove(in.get(cmdNumber)) }

func (t table[T]) remove(number uint32) status {
	if !t.Remove(number) {
		return statusBadResource
	}
	return statusOK
}

// with makes a command of a function on the object that the input names.
func (t table[T]) with(f func(object T, in, out record) status) handler {
	return func(in, out record) status {
		number := in.get(cmdNumber)
		if !t.Has(number) {
			return statusBadResource
		}
		return f(t.Get(number), in, out)
	}
}
