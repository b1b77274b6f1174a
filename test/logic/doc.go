// Package logic tests the library's own logic natively, on the devices of package uverbstest.
package logic
