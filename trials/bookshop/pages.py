"""The site's pages. Each returns what it shows."""

from collections.abc import Callable

from django.conf import settings
from django.db.models import Count, QuerySet, Sum

from .models import Author, Book, Review, Tag

PER_PAGE = 4


def joined(rows: QuerySet, *relations: str) -> QuerySet:
    """cacheops does not follow select_related, and its manual says to prefetch instead."""
    if settings.CACHEOPS_ENABLED:
        return rows.prefetch_related(*relations)
    return rows.select_related(*relations)


def book(id: int) -> object:
    books = joined(Book.objects.filter(pk=id), "author", "publisher")
    return (
        [(b.title, b.price, b.listed, b.author.name, b.publisher.name) for b in books],
        [t.name for t in Tag.objects.filter(book=id).order_by("pk")],
        Review.objects.filter(book=id).aggregate(Count("pk"), Sum("stars")),
    )


def author(id: int) -> object:
    books = joined(Book.objects.filter(author=id, listed=True), "publisher").order_by("pk")
    return (
        [a.name for a in Author.objects.filter(pk=id)],
        [(b.title, b.price, b.publisher.name) for b in books],
    )


def reviews_of_author(id: int) -> object:
    reviews = joined(Review.objects.filter(book__author=id), "book").order_by("-pk")
    return [(r.book.title, r.stars) for r in reviews[:PER_PAGE]]


def tag(id: int, skip: int) -> object:
    books = joined(Book.objects.filter(tags=id, listed=True), "author").order_by("price", "pk")
    return [(b.title, b.price, b.author.name) for b in books[skip : skip + PER_PAGE]]


def home() -> object:
    books = joined(Book.objects.filter(listed=True), "author").order_by("-pk")
    return [(b.title, b.author.name) for b in books[:PER_PAGE]]


PAGES: dict[str, Callable[..., object]] = {
    "book:{id}": book,
    "author:{id}": author,
    "reviews:{id}": reviews_of_author,
    "tag:{id}:from:{skip}": tag,
    "page:home": home,
}
