package base

import (
	"path"
	"slices"
	"strings"
)

// leanFile has dpkg leave out of later packages what isUnread leaves out of the base.
const leanFile = "/etc/dpkg/dpkg.cfg.d/imgtool-lean"

var (
	// unreadFolders hold translations, manuals and docs.
	unreadFolders = []string{"/usr/share/doc", "/usr/share/info", "/usr/share/lintian", "/usr/share/locale", "/usr/share/man"}
	// keptFiles are the licences' terms and notices, and a file that locale-gen needs.
	keptFiles = []string{"/usr/share/doc/*/copyright", "/usr/share/doc/*/NOTICE*", "/usr/share/locale/locale.alias"}
	// keptFolders are the folders and links that lead to copyright files, and those in which the
	// scripts of packages such as Java's make links.
	keptFolders = []string{"/usr/share/doc/*", "/usr/share/man/man[1-9]"}
)

func isUnread(name string) bool {
	inFolder := func(folder string) bool { return strings.HasPrefix(name, folder+"/") }
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // the patterns are well formed
		return matched
	}
	return slices.ContainsFunc(unreadFolders, inFolder) && !slices.ContainsFunc(slices.Concat(keptFiles, keptFolders), matches)
}

// leanSettings returns the text of leanFile. dpkg keeps the way to an included file by itself.
func leanSettings() string {
	text := "# Packages come without translations, manuals and docs. Remove this file to get them.\n"
	for _, folder := range unreadFolders {
		text += "path-exclude=" + folder + "/*\n"
	}
	for _, file := range keptFiles {
		text += "path-include=" + file + "\n"
	}
	return text
}
