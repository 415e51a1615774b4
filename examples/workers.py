"""A job of several processes. Try: selfprof record -o workers.html examples/workers.py"""

from concurrent.futures import ProcessPoolExecutor

from mixed import archive, make_documents, rank


def main():
    documents = make_documents(3000)
    with ProcessPoolExecutor(2) as pool:
        richest = pool.map(rank, [documents[:1500], documents[1500:]])
        archive(documents)
        print("The richest document has", max(richest), "distinct words.")


if __name__ == "__main__":
    main()
