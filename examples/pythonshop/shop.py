"""A small shop that caches MySQL rows in Redis for an hour, and never deletes them.

It knows nothing of cachecanal. Beside its cache it keeps sessions, counters and a queue,
which exist nowhere else.
"""

import argparse
import json
import os
import random
import secrets
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pymysql
import pymysql.cursors
import redis

NAME = "pythonshop"
USERS, PRODUCTS, ORDERS = 40, 30, 120
HOUR = 3600
STATUSES = ["new", "paid", "sent"]

SCHEMA = [
    """CREATE TABLE users (
        id INT PRIMARY KEY, name VARCHAR(60) NOT NULL, email VARCHAR(120) NOT NULL UNIQUE)""",
    """CREATE TABLE products (
        id INT PRIMARY KEY, name VARCHAR(60) NOT NULL, price DECIMAL(8, 2) NOT NULL)""",
    """CREATE TABLE orders (
        id INT PRIMARY KEY, user_id INT NOT NULL, status VARCHAR(10) NOT NULL,
        placed_at DATETIME NOT NULL, KEY (user_id))""",
]

Row = dict[str, Any]


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit():
        raise argparse.ArgumentTypeError("write host:port")
    return host, int(port)


def email_of(user_id: int) -> str:
    return f"Customer{user_id}@Example.com"


class Shop:
    """One worker's connections, and what the shop does with them."""

    def __init__(self, options: argparse.Namespace) -> None:
        host, port = options.mysql
        self.db = pymysql.connect(
            host=host,
            port=port,
            user=options.user,
            password=os.environ.get("SHOP_PASSWORD", ""),
            autocommit=True,
            cursorclass=pymysql.cursors.DictCursor,
        )
        host, port = options.redis
        self.cache = redis.Redis(host=host, port=port, decode_responses=True)

    def query(self, sql: str, *values: object) -> list[Row]:
        with self.db.cursor() as cursor:
            cursor.execute(sql, values)
            return list(cursor.fetchall())

    def create(self) -> None:
        self.query(f"CREATE DATABASE {NAME}")
        self.db.select_db(NAME)
        for statement in SCHEMA:
            self.query(statement)
        self.db.begin()
        for i in range(1, USERS + 1):
            self.query("INSERT INTO users VALUES (%s, %s, %s)", i, f"Customer {i}", email_of(i))
        for i in range(1, PRODUCTS + 1):
            self.query("INSERT INTO products VALUES (%s, %s, %s)", i, f"Teapot {i}", i + 0.5)
        for i in range(1, ORDERS + 1):
            self.query("INSERT INTO orders VALUES (%s, %s, 'new', NOW())", i, i % USERS + 1)
        self.db.commit()
        for i in range(1, USERS + 1):
            self.log_in(i)
            self.visit(i, i % PRODUCTS + 1)

    def cached(self, key: str, load: Callable[[], object]) -> Any:
        text = self.cache.get(f"{NAME}:{key}")
        if text is None:
            text = json.dumps(load(), default=str)
            self.cache.set(f"{NAME}:{key}", text, ex=HOUR)
        return json.loads(text)

    def user(self, user_id: int) -> Any:
        sql = "SELECT * FROM users WHERE id = %s"
        return self.cached(f"user:{user_id}", lambda: self.query(sql, user_id)[0])

    def user_id(self, email: str) -> Any:
        sql = "SELECT id FROM users WHERE email = %s"
        return self.cached(f"user:email:{email.lower()}", lambda: self.query(sql, email)[0]["id"])

    def orders(self, user_id: int) -> Any:
        sql = "SELECT * FROM orders WHERE user_id = %s ORDER BY id"
        return self.cached(f"orders:of:{user_id}", lambda: self.query(sql, user_id))

    def product(self, product_id: int) -> dict[str, str]:
        key = f"{NAME}:product:{product_id}"
        fields = self.cache.hgetall(key)
        if not fields:
            row = self.query("SELECT name, price FROM products WHERE id = %s", product_id)[0]
            fields = {name: str(value) for name, value in row.items()}
            fill = self.cache.pipeline()
            fill.hset(key, mapping={"name": fields["name"], "price": fields["price"]})
            fill.expire(key, HOUR)
            fill.execute()
        return fields

    def log_in(self, user_id: int) -> None:
        session = json.dumps({"user_id": user_id, "csrf": secrets.token_hex(8)})
        self.cache.set(f"{NAME}:session:{secrets.token_hex(16)}", session, ex=HOUR)
        self.cache.rpush(f"{NAME}:queue:welcome", user_id)

    def visit(self, user_id: int, product_id: int) -> None:
        self.user(self.user_id(email_of(user_id)))
        self.orders(user_id)
        self.product(product_id)
        self.cache.incr(f"{NAME}:product:{product_id}:views")

    def browse(self) -> None:
        self.visit(random.randint(1, USERS), random.randint(1, PRODUCTS))

    def edit(self) -> None:
        user_id, number = random.randint(1, USERS), random.randint(1, 9999)
        match random.randrange(3):
            case 0:
                self.query("UPDATE users SET name = %s WHERE id = %s", f"Buyer {number}", user_id)
            case 1:
                sql = "UPDATE products SET price = %s WHERE id = %s"
                self.query(sql, number / 100, random.randint(1, PRODUCTS))
            case _:
                sql = "UPDATE orders SET status = %s WHERE id = %s"
                self.query(sql, random.choice(STATUSES), random.randint(1, ORDERS))


def serve(options: argparse.Namespace) -> None:
    """Runs two readers and two writers until a signal comes, or one of them fails."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def work(action: Callable[[Shop], None], pause: float) -> int:
        done = 0
        try:
            shop = Shop(options)
            shop.db.select_db(NAME)
            while not stop.wait(pause):
                action(shop)
                done += 1
        finally:
            stop.set()
        return done

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(work, Shop.browse, 0.02) for _ in range(2)]
        writers = [pool.submit(work, Shop.edit, 0.04) for _ in range(2)]
        stop.wait()
    print(sum(r.result() for r in readers), "visits,", sum(w.result() for w in writers), "edits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["create", "serve"])
    parser.add_argument("--mysql", type=split_address, required=True, metavar="HOST:PORT")
    parser.add_argument("--redis", type=split_address, required=True, metavar="HOST:PORT")
    parser.add_argument("--user", default="root", help="its password is in SHOP_PASSWORD")
    options = parser.parse_args()
    if options.command == "create":
        Shop(options).create()
    else:
        serve(options)


if __name__ == "__main__":
    main()
