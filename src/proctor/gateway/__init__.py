"""Model traffic. Every call crosses it, so usage, cost, limits and outages mean the same for every agent."""
