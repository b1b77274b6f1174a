package vm

import (
	"bytes"
	"fmt"
	"path"
	"strings"
)

// File types in a cpio header.
const (
	cpioDirectory = 0o040000
	cpioRegular   = 0o100000
	cpioSymlink   = 0o120000
)

// ramDisk builds an archive in the "newc" format that Linux unpacks at boot.
type ramDisk struct {
	bytes.Buffer
	made map[string]bool
}

func (r *ramDisk) dir(name string)               { r.add(name, cpioDirectory|0o755, nil) }
func (r *ramDisk) file(name string, data []byte) { r.add(name, cpioRegular|0o755, data) }
func (r *ramDisk) symlink(name, target string)   { r.add(name, cpioSymlink|0o777, []byte(target)) }

// add appends an entry at an absolute path, after its parents. The first entry
// of a name stands.
func (r *ramDisk) add(name string, mode int, data []byte) {
	if name == "/" || r.made[name] {
		return
	}
	if r.made == nil {
		r.made = map[string]bool{}
	}
	r.made[name] = true
	r.dir(path.Dir(name))
	r.record(strings.TrimPrefix(name, "/"), mode, data)
}

func (r *ramDisk) record(name string, mode int, data []byte) {
	r.WriteString("070701")
	// inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
	for _, field := range []int{len(r.made), mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(r, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		r.Write(part)
		r.Write(make([]byte, -r.Len()&3))
	}
}

// finish pads the archive to whole pages. QEMU's microvm then leaves the last page
// of memory free; otherwise the archive's tail overwrites the ACPI tables in it.
func (r *ramDisk) finish() []byte {
	const pageSize = 4096
	r.record("TRAILER!!!", 0, nil)
	r.Write(make([]byte, -r.Len()&(pageSize-1)))
	return r.Bytes()
}
