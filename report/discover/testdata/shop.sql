CREATE DATABASE shop;
USE shop;
CREATE TABLE n (i INT PRIMARY KEY);
INSERT INTO n WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 200) SELECT i FROM s;

-- users and admins have the same ids and columns.
CREATE TABLE users (
  id INT PRIMARY KEY, name VARCHAR(40), email VARCHAR(80) UNIQUE, handle VARCHAR(40) UNIQUE, active BOOL, visits INT, joined DATETIME
);
INSERT INTO users SELECT i, CONCAT('User ', i), CONCAT('First_Last', i, '@Example.com'), CONCAT('h', CONV(i * 977, 10, 36)), 1, i * 3, '2024-01-02 03:04:05' FROM n;
CREATE TABLE admins LIKE users;
INSERT INTO admins SELECT id, CONCAT('Admin ', id), CONCAT('a', email), CONCAT('a', handle), 1, 0, joined FROM users;
CREATE TABLE sessions (token CHAR(32) PRIMARY KEY, user_id INT, agent VARCHAR(40));
INSERT INTO sessions SELECT MD5(i), i, 'Firefox' FROM n;

CREATE TABLE products (id BINARY(16) PRIMARY KEY, sku VARCHAR(20) UNIQUE, slug VARCHAR(60) UNIQUE, title VARCHAR(60), price DECIMAL(8, 2));
INSERT INTO products SELECT UNHEX(MD5(i)), CONCAT('AB-', i), CONCAT('blue-mug-', i), CONCAT('Blue mug ', i), i + 0.5 FROM n;
CREATE TABLE posts (id INT PRIMARY KEY, tenant_id INT, title VARCHAR(60), views INT);
INSERT INTO posts SELECT i, i % 3 + 1, CONCAT('On topic ', i), i * 7 FROM n;
CREATE TABLE pages (url VARCHAR(80) PRIMARY KEY, title VARCHAR(60));
INSERT INTO pages SELECT CONCAT(IF(i < 190, 'p', 'help:'), i), CONCAT('Page number ', i) FROM n;
CREATE TABLE `odd.name` (id INT PRIMARY KEY, label VARCHAR(60));
INSERT INTO `odd.name` SELECT i, CONCAT('Label ', i) FROM n;

CREATE TABLE stock (warehouse INT, item INT, quantity INT, PRIMARY KEY (warehouse, item));
INSERT INTO stock SELECT a.i, b.i, a.i * 1000 + b.i FROM n a, n b WHERE a.i <= 8 AND b.i <= 8;
CREATE TABLE follows (user_id INT, friend_id INT, PRIMARY KEY (user_id, friend_id));
INSERT INTO follows SELECT a.i, a.i * 2 + b.i FROM n a, n b WHERE a.i <= 30 AND b.i <= 3;

-- number repeats id, and each hall has more seats than one page of a set.
CREATE TABLE seats (id INT PRIMARY KEY, number INT UNIQUE, state VARCHAR(9), hall INT, label VARCHAR(20), KEY (hall));
INSERT INTO seats SELECT a.i * 200 + b.i, a.i * 200 + b.i, 'free', (a.i * 200 + b.i) % 6 + 1, CONCAT('Row ', a.i, '/', b.i)
FROM n a, n b WHERE a.i <= 8;

-- orders_* would take in orders_archive too.
CREATE TABLE orders_00 (id INT PRIMARY KEY, user_id INT, status VARCHAR(10), total DECIMAL(8, 2), KEY (user_id), KEY (status));
CREATE TABLE orders_01 LIKE orders_00;
CREATE TABLE orders_archive LIKE orders_00;
INSERT INTO orders_00 SELECT i, i % 40 + 1, 'paid', i * 2 FROM n WHERE i % 2 = 0;
INSERT INTO orders_01 SELECT i, i % 40 + 1, 'sent', i * 2 FROM n WHERE i % 2 = 1;
CREATE VIEW orders AS SELECT * FROM orders_00 UNION ALL SELECT * FROM orders_01;
CREATE DATABASE mail_0;
CREATE DATABASE mail_1;
CREATE TABLE mail_0.messages (id INT PRIMARY KEY, subject VARCHAR(40));
CREATE TABLE mail_1.messages LIKE mail_0.messages;
INSERT INTO mail_0.messages SELECT i, CONCAT('About ', i) FROM n WHERE i % 2 = 0;
INSERT INTO mail_1.messages SELECT i, CONCAT('About ', i) FROM n WHERE i % 2 = 1;

CREATE TABLE colours (id INT PRIMARY KEY, shade VARCHAR(20));
INSERT INTO colours SELECT i, CONCAT('shade ', i) FROM n;
CREATE DATABASE staging;
CREATE TABLE staging.colours (id INT PRIMARY KEY, shade VARCHAR(20)) SELECT * FROM colours;

-- Large enough to show a scan. No index starts with kind or note.
CREATE TABLE events (id INT PRIMARY KEY, kind INT, note VARCHAR(20), source INT, KEY (source));
INSERT INTO events SELECT a.i * 1000 + b.i, b.i, 'something', a.i % 2 + 1 FROM n a, n b WHERE a.i <= 100;
