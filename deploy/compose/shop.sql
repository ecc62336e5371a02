CREATE DATABASE shop;
CREATE TABLE shop.users (id INT PRIMARY KEY AUTO_INCREMENT, name VARCHAR(80) NOT NULL, email VARCHAR(200) NOT NULL UNIQUE);
INSERT INTO shop.users (name, email) VALUES ('Ada', 'ada@example.com'), ('Grace', 'grace@example.com');

GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cachecanal;
GRANT SELECT ON shop.* TO cachecanal;
GRANT SELECT ON performance_schema.* TO cachecanal;
