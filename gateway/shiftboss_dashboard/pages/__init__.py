"""One module per page, which loads the page's data from the services."""
