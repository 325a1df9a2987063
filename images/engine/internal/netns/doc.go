// Package netns furnishes network namespaces from which no packet can leave.
package netns
