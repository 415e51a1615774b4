"""Python and native work, calling each other. Try: selfprof run examples/mixed.py"""

import json
import random
import sqlite3
import threading
import zlib


def make_documents(count):
    choose = random.Random(1).choices
    words = [f"word{number}" for number in range(5000)]
    return [" ".join(choose(words, k=400)) for _ in range(count)]


def count_words(text):
    counts = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    return len(counts)


def rank(documents):
    """SQLite calls back into Python."""
    database = sqlite3.connect(":memory:")
    database.create_function("count_words", 1, count_words)
    database.execute("create table documents (body text)")
    database.executemany("insert into documents values (?)", [(it,) for it in documents])
    query = "select max(count_words(body)) from documents where body like ?"
    return max(database.execute(query, [f"%word{digit}%"]).fetchone()[0] for digit in range(1, 6))


def archive(documents):
    """zlib works without the GIL."""
    zlib.compress(json.dumps(documents).encode())


def main():
    documents = make_documents(3000)
    archiver = threading.Thread(target=archive, args=[documents], name="archiver")
    archiver.start()
    print("The richest document has", rank(documents), "distinct words.")
    archiver.join()


if __name__ == "__main__":
    main()
