// The HTTP routes of the project tracker.
const { limit, requireRole } = require('./middleware');

module.exports = function addRoutes(app, db) {
  app.get('/projects', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.projects.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/projects', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.projects.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/projects/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.projects.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/issues', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.issues.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/issues', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.issues.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/issues/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.issues.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/comments', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.comments.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/comments', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.comments.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/comments/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.comments.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/labels', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.labels.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/labels', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.labels.insert(req.body);
    res.status(200).json(row);
  });

  app.delete('/labels/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.labels.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/milestones', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.milestones.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/milestones', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.milestones.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/milestones/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.milestones.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/webhooks', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.webhooks.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/webhooks', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.webhooks.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/webhooks/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.webhooks.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });

  app.get('/teams', requireRole('guest'), limit(100), async (req, res) => {
    const rows = await db.teams.list(req.query);
    res.status(200).json(rows);
  });

  app.post('/teams', requireRole('member'), limit(100), async (req, res) => {
    const row = await db.teams.insert(req.body);
    res.status(201).json(row);
  });

  app.delete('/teams/:id', requireRole('member'), limit(100), async (req, res) => {
    const found = await db.teams.remove(req.params.id);
    res.status(found ? 204 : 404).end();
  });
};
