from data_fixtures import cache, corpus, given, write  # noqa: F401
