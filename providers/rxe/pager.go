package rxe

import "github.com/goverbs/goverbs/internal/driver"

var _ driver.InPlacePager = (*device)(nil)

// PagesInPlace marks that rxe_check_pagefault, in the kernel's rxe_odp.c, indexes
// its list of pages by the IOVA less the virtual address, and checks no bound.
func (*device) PagesInPlace() {}
