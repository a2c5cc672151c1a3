"""The search page: a client of a fog node, and a web server for one browser. Start at `app`.

server, guard       the socket, and who may ask what of it
app                 the routes
collection, cards   the fog's answers, and each item as the page shows it
media, thumbnails   the file behind a payload, and small pictures of it
uploads             the files that searches are made with
activity            what the page says while the index is being made
static/             the page itself
"""
