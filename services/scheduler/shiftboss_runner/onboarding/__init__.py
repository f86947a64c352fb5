"""The work of `shiftboss init`: proposes the settings of a project, tries them, and writes them."""
