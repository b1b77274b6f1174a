package driver

// An InPlacePager is a Device that takes the IOVA of an on-demand memory region
// for its virtual address. It must never get such a region with another IOVA.
type InPlacePager interface{ PagesInPlace() }
