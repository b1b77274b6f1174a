// Package profile tests the profile of objects, which is on for a whole process.
package profile
