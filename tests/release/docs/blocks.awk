# Writes each C and INI block of the pages to FOLDER/PAGE-N.h or PAGE-N.ini, numbered within its page and language.
# In C, an address or a list of hosts becomes the variable `here`, so that no block reaches beyond its test;
# and a timeout becomes one that holds on a busy host.
FNR == 1 {
	page = FILENAME
	sub(/^docs\//, "", page)
	sub(/\.md$/, "", page)
}

/^```/ && file {
	close(file)
	file = ""
	next
}

/^```(c|ini)$/ {
	language = substr($0, 4)
	file = folder "/" page "-" ++count[page, language] "." (language == "c" ? "h" : language)
	if (language == "c")
		printf "#line %d \"%s\"\n", FNR + 1, FILENAME >file
	next
}

file {
	if (language == "c") {
		gsub(/"[^" ]*(:\/\/|:[0-9][0-9])[^" ]*"/, "here")
		gsub(/([0-9]+ \* )?PEAL_SECOND/, "PATIENCE_NS")
	}
	print >file
}
