// Package netns sets up network namespaces from which no packet can leave.
package netns
