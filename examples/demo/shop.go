package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/strategies"
)

const productCount = 200

const schema = `
CREATE DATABASE shop;
CREATE TABLE shop.products (id INT PRIMARY KEY, name VARCHAR(50) NOT NULL, price INT NOT NULL, stock INT NOT NULL);
CREATE TABLE shop.users (id INT PRIMARY KEY, name VARCHAR(50) NOT NULL, email VARCHAR(100) NOT NULL UNIQUE);
CREATE TABLE shop.orders (id INT PRIMARY KEY, product_id INT NOT NULL, qty INT NOT NULL, KEY (product_id));
INSERT INTO shop.orders VALUES (1, 5, 2), (2, 5, 1), (3, 6, 4);
INSERT INTO shop.users VALUES (1, 'Ada', 'ada@example.com'), (2, 'Grace', 'grace@example.com');
INSERT INTO shop.products WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
  SELECT i, CONCAT(ELT(1 + i %% 4, 'kettle', 'teapot', 'mug', 'tray'), ' ', i), 5 + i %% 40, 1000 FROM n`

// ordersQuery is what an order's page is made from.
const ordersQuery = "SELECT o.id, qty, name FROM orders o JOIN products p ON p.id = o.product_id"

type order struct {
	ID   int    `json:"id"`
	Qty  int    `json:"qty"`
	Name string `json:"name"`
}

type product struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Price int    `json:"price"`
	Stock int    `json:"stock"`
}

type user struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Email string `json:"email"`
}

// shop reads through the cache. Its writes are plain SQL, and delete no key.
type shop struct {
	db       *sql.DB
	products *strategies.Cache[product]
	users    *strategies.Cache[user]
	orders   *strategies.Cache[order]
	sales    atomic.Int64
}

func openShop(ctx context.Context, database *servers.Database, client *redis.Client) (*shop, error) {
	if _, err := database.Root.ExecContext(ctx, fmt.Sprintf(schema, productCount)); err != nil {
		return nil, err
	}
	s := &shop{}
	var errs [4]error
	s.db, errs[0] = sql.Open("mysql", database.RootDSN("shop"))
	s.products, errs[1] = strategies.New[product](client, strategies.Options{})
	s.users, errs[2] = strategies.New[user](client, strategies.Options{})
	s.orders, errs[3] = strategies.New[order](client, strategies.Options{})
	return s, errors.Join(errs[:]...)
}

func productKey(id int) string { return fmt.Sprint("product:", id) }

// selectAll returns a query's rows under each of their keys.
func selectAll[T any](ctx context.Context, db *sql.DB, query string, scan func(*sql.Rows, *T) ([]string, error)) (map[string]T, error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[string]T{}
	for rows.Next() {
		var row T
		keys, err := scan(rows, &row)
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			found[key] = row
		}
	}
	return found, rows.Err()
}

// The tables are small enough to load whole, whichever keys are missing.
func (s *shop) loadProducts(ctx context.Context, _ []string) (map[string]product, error) {
	return selectAll(ctx, s.db, "SELECT id, name, price, stock FROM products", func(rows *sql.Rows, p *product) ([]string, error) {
		err := rows.Scan(&p.ID, &p.Name, &p.Price, &p.Stock)
		return []string{productKey(p.ID)}, err
	})
}

func (s *shop) loadUsers(ctx context.Context, _ []string) (map[string]user, error) {
	return selectAll(ctx, s.db, "SELECT id, name, email FROM users", func(rows *sql.Rows, u *user) ([]string, error) {
		err := rows.Scan(&u.ID, &u.Name, &u.Email)
		return []string{fmt.Sprint("user:", u.ID), "user:email:" + strings.ToLower(u.Email)}, err
	})
}

func (s *shop) loadOrders(ctx context.Context, _ []string) (map[string]order, error) {
	return selectAll(ctx, s.db, ordersQuery, func(rows *sql.Rows, o *order) ([]string, error) {
		err := rows.Scan(&o.ID, &o.Qty, &o.Name)
		return []string{fmt.Sprint("order:", o.ID)}, err
	})
}

// browse reads every row through the cache, and returns how many keys gave an old one.
func (s *shop) browse(ctx context.Context) (stale int, err error) {
	products, productsErr := countStale(ctx, s.products, s.loadProducts)
	users, usersErr := countStale(ctx, s.users, s.loadUsers)
	orders, ordersErr := countStale(ctx, s.orders, s.loadOrders)
	return products + users + orders, errors.Join(productsErr, usersErr, ordersErr)
}

func countStale[T comparable](
	ctx context.Context, cache *strategies.Cache[T], load func(context.Context, []string) (map[string]T, error),
) (stale int, err error) {
	rows, err := load(ctx, nil)
	if err != nil {
		return 0, err
	}
	cached, err := cache.GetMany(ctx, slices.Collect(maps.Keys(rows)), load)
	for key, value := range cached {
		if value != rows[key] {
			stale++
		}
	}
	return stale, err
}

// sell takes about 50 orders a second until ctx ends. It finishes the one in hand.
func (s *shop) sell(ctx context.Context) error {
	for pause.For(ctx, 15*time.Millisecond) == nil {
		if _, err := s.db.Exec("UPDATE products SET stock = stock - 1 WHERE id = ?", 1+rand.IntN(productCount)); err != nil {
			return err
		}
		s.sales.Add(1)
	}
	return nil
}
